"""scikit-learn estimators, their error bars and the model file."""
