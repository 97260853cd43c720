"""MLflow runs, models and the registry. The only importer of mlflow."""
