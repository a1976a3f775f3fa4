# Only what linreg_fn.sklearn uses of scikit-learn, which ships no types.
