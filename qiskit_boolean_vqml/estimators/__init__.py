"""scikit-learn estimators and their model files."""
