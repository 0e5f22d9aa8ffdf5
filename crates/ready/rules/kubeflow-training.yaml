# Kubeflow's training operator, and Trainer, which follows it. From their API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Kueue suspends the jobs in its queues, and resumes them by itself.
  - group: kubeflow.org
    kind: [PyTorchJob, JAXJob, MPIJob, PaddleJob, TFJob, XGBoostJob]
    failed: status.isTrue('Failed')
    suspended: >-
      status.isTrue('Suspended') && !status.isTrue('Succeeded')
      && !('kueue.x-k8s.io/queue-name' in metadata.?labels.orValue({}))
    ready: status.isTrue('Succeeded')
  - group: trainer.kubeflow.org
    kind: TrainJob
    failed: status.isTrue('Failed')
    suspended: >-
      status.isTrue('Suspended') && !status.isTrue('Complete')
      && !('kueue.x-k8s.io/queue-name' in metadata.?labels.orValue({}))
    ready: status.isTrue('Complete')
  - group: trainer.kubeflow.org
    kind: [TrainingRuntime, ClusterTrainingRuntime]
    ready: true
