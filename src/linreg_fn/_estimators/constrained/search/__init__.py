"""The search for the free features of a program, on either engine. It computes values only."""
