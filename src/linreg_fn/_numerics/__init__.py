"""Double words, small linear algebra, control flow and helpers for autodiff."""
