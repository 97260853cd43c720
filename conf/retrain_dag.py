"""Retrains each night under Airflow 3. Copy it to the DAGs folder; docs/retraining.md explains."""

from datetime import datetime, timedelta, timezone

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    dag_id="plt_spark_retrain",
    schedule="30 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,  # MLflow aliases have no compare-and-swap
) as dag:
    BashOperator(
        task_id="retrain",
        # Variables reach the command through the environment, so the shell never parses them.
        bash_command=(
            'spark-submit --driver-memory 4g "$PLT_HOME/jobs/retrain.py" --input "$PLT_INPUT" '
            '--validation "$PLT_VALIDATION" --name "$PLT_NAME" '
            '--config "$PLT_HOME/conf/retrain.yaml" --json'
        ),
        env={
            "MLFLOW_TRACKING_URI": "{{ var.value.mlflow_tracking_uri }}",
            "PLT_HOME": "{{ var.value.plt_home }}",
            "PLT_INPUT": "{{ var.value.plt_input }}",
            "PLT_VALIDATION": "{{ var.value.plt_validation }}",
            "PLT_NAME": "{{ var.value.plt_name }}",
        },
        append_env=True,
        retries=1,
        retry_delay=timedelta(minutes=10),
    )
