"""The normal equation and its companions: arrays in, arrays out."""
