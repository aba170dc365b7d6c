"""The evaluator that runs a QNN on any Estimator V2."""
