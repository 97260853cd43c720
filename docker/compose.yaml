# A Spark standalone cluster and an MLflow server on one machine. See docs/docker.md.
name: plt-spark

x-environment: &environment
  SPARK_MASTER_URL: spark://master:7077
  SPARK_WORKER_CORES: ${WORKER_CORES:-1}
  SPARK_WORKER_MEMORY: ${WORKER_MEMORY:-2g}
  MLFLOW_TRACKING_URI: http://mlflow:5000

x-node: &node
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment: *environment
  volumes:
    - work:/volume
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  master:
    <<: *node
    command: [start-master.sh]
    environment:
      BIND_HOST: master
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/master/8080"]
      interval: 5s
      retries: 24

  worker:
    <<: *node
    command: [start-worker.sh]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      master: {condition: service_healthy}

  mlflow:
    <<: *node
    command: [start-mlflow.sh]
    environment:
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:5000,127.0.0.1:5000
    volumes:
      - mlflow:/mlflow
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/mlflow/5000"]
      interval: 5s
      retries: 24

  # Runs one command: docker compose run --rm driver COMMAND
  driver:
    <<: *node
    profiles: [driver]
    depends_on:
      worker: {condition: service_started}
      mlflow: {condition: service_healthy}

volumes:
  work:
  mlflow:
