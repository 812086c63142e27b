# Compiled from configs/cloud/kubeflow-volume.yaml by `make specs`. Do not edit.
components:
  DataCheck:
    executorLabel: DataCheck_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
        schema:
          artifactType:
            instanceSchema: |
              title: tfx.Schema
              type: object
        statistics:
          artifactType:
            instanceSchema: |
              title: tfx.ExampleStatistics
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
    outputDefinitions:
      artifacts:
        anomalies:
          artifactType:
            instanceSchema: |
              title: tfx.ExampleAnomalies
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        anomalies-verdict:
          parameterType: STRING
  Evaluator:
    executorLabel: Evaluator_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        model:
          artifactType:
            instanceSchema: |
              title: tfx.Model
              type: object
        model_run:
          artifactType:
            instanceSchema: |
              title: tfx.ModelRun
              type: object
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
    outputDefinitions:
      artifacts:
        blessing:
          artifactType:
            instanceSchema: |
              title: tfx.ModelBlessing
              type: object
        evaluation:
          artifactType:
            instanceSchema: |
              title: tfx.ModelEvaluation
              type: object
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  ExampleGen:
    executorLabel: ExampleGen_executor
    inputDefinitions:
      artifacts:
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
    outputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        summaries:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
  Plan:
    executorLabel: Plan_executor
    inputDefinitions:
      parameters:
        epochs:
          parameterType: STRING
        force:
          parameterType: NUMBER_INTEGER
        root:
          parameterType: STRING
        run_id:
          parameterType: STRING
        settings:
          parameterType: STRING
        source:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        plan-decision:
          parameterType: STRING
  Pusher:
    executorLabel: Pusher_executor
    inputDefinitions:
      artifacts:
        blessing:
          artifactType:
            instanceSchema: |
              title: tfx.ModelBlessing
              type: object
        model:
          artifactType:
            instanceSchema: |
              title: tfx.Model
              type: object
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
    outputDefinitions:
      artifacts:
        pushed_model:
          artifactType:
            instanceSchema: |
              title: tfx.PushedModel
              type: object
        verdict:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
  SchemaGen:
    executorLabel: SchemaGen_executor
    inputDefinitions:
      artifacts:
        statistics:
          artifactType:
            instanceSchema: |
              title: tfx.ExampleStatistics
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
      parameters:
        exclude_splits:
          parameterType: STRING
        infer_feature_shape:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        schema:
          artifactType:
            instanceSchema: |
              title: tfx.Schema
              type: object
  StatisticsGen:
    executorLabel: StatisticsGen_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
      parameters:
        exclude_splits:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        statistics:
          artifactType:
            instanceSchema: |
              title: tfx.ExampleStatistics
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
  Trainer:
    executorLabel: Trainer_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
        transform_graph:
          artifactType:
            instanceSchema: |
              title: tfx.TransformGraph
              type: object
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            instanceSchema: |
              title: tfx.Model
              type: object
        model_run:
          artifactType:
            instanceSchema: |
              title: tfx.ModelRun
              type: object
  Transform:
    executorLabel: Transform_executor
    inputDefinitions:
      artifacts:
        examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        schema:
          artifactType:
            instanceSchema: |
              title: tfx.Schema
              type: object
      parameters:
        custom_config:
          parameterType: STRING
        disable_statistics:
          parameterType: NUMBER_INTEGER
        force_tf_compat_v1:
          parameterType: NUMBER_INTEGER
        preprocessing_fn:
          parameterType: STRING
        splits_config:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        transform_graph:
          artifactType:
            instanceSchema: |
              title: tfx.TransformGraph
              type: object
  comp-condition-1:
    dag:
      tasks:
        DataCheck:
          cachingOptions: {}
          componentRef:
            name: DataCheck
          dependentTasks:
          - ExampleGen
          - SchemaGen
          - StatisticsGen
          inputs:
            artifacts:
              examples:
                taskOutputArtifact:
                  outputArtifactKey: examples
                  producerTask: ExampleGen
              plan:
                componentInputArtifact: pipelinechannel--Plan-plan
              schema:
                taskOutputArtifact:
                  outputArtifactKey: schema
                  producerTask: SchemaGen
              statistics:
                taskOutputArtifact:
                  outputArtifactKey: statistics
                  producerTask: StatisticsGen
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: DataCheck
        ExampleGen:
          cachingOptions: {}
          componentRef:
            name: ExampleGen
          inputs:
            artifacts:
              plan:
                componentInputArtifact: pipelinechannel--Plan-plan
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: ExampleGen
        SchemaGen:
          cachingOptions: {}
          componentRef:
            name: SchemaGen
          dependentTasks:
          - StatisticsGen
          inputs:
            artifacts:
              statistics:
                taskOutputArtifact:
                  outputArtifactKey: statistics
                  producerTask: StatisticsGen
            parameters:
              exclude_splits:
                runtimeValue:
                  constant: '[]'
              infer_feature_shape:
                runtimeValue:
                  constant: 1.0
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: SchemaGen
        StatisticsGen:
          cachingOptions: {}
          componentRef:
            name: StatisticsGen
          dependentTasks:
          - ExampleGen
          inputs:
            artifacts:
              examples:
                taskOutputArtifact:
                  outputArtifactKey: summaries
                  producerTask: ExampleGen
            parameters:
              exclude_splits:
                runtimeValue:
                  constant: '["validation", "test"]'
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: StatisticsGen
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - DataCheck
          - ExampleGen
          - SchemaGen
          inputs:
            artifacts:
              pipelinechannel--ExampleGen-examples:
                taskOutputArtifact:
                  outputArtifactKey: examples
                  producerTask: ExampleGen
              pipelinechannel--ExampleGen-summaries:
                taskOutputArtifact:
                  outputArtifactKey: summaries
                  producerTask: ExampleGen
              pipelinechannel--Plan-plan:
                componentInputArtifact: pipelinechannel--Plan-plan
              pipelinechannel--SchemaGen-schema:
                taskOutputArtifact:
                  outputArtifactKey: schema
                  producerTask: SchemaGen
            parameters:
              pipelinechannel--DataCheck-anomalies-verdict:
                taskOutputParameter:
                  outputParameterKey: anomalies-verdict
                  producerTask: DataCheck
          taskInfo:
            name: condition-2
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--DataCheck-anomalies-verdict'] == 'accepted'
    inputDefinitions:
      artifacts:
        pipelinechannel--Plan-plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
      parameters:
        pipelinechannel--Plan-plan-decision:
          parameterType: STRING
  comp-condition-2:
    dag:
      tasks:
        Evaluator:
          cachingOptions: {}
          componentRef:
            name: Evaluator
          dependentTasks:
          - Trainer
          inputs:
            artifacts:
              examples:
                componentInputArtifact: pipelinechannel--ExampleGen-examples
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: Trainer
              model_run:
                taskOutputArtifact:
                  outputArtifactKey: model_run
                  producerTask: Trainer
              plan:
                componentInputArtifact: pipelinechannel--Plan-plan
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: Evaluator
        Pusher:
          cachingOptions: {}
          componentRef:
            name: Pusher
          dependentTasks:
          - Evaluator
          - Trainer
          inputs:
            artifacts:
              blessing:
                taskOutputArtifact:
                  outputArtifactKey: blessing
                  producerTask: Evaluator
              model:
                taskOutputArtifact:
                  outputArtifactKey: model
                  producerTask: Trainer
              plan:
                componentInputArtifact: pipelinechannel--Plan-plan
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: Pusher
        Trainer:
          cachingOptions: {}
          componentRef:
            name: Trainer
          dependentTasks:
          - Transform
          inputs:
            artifacts:
              examples:
                componentInputArtifact: pipelinechannel--ExampleGen-examples
              plan:
                componentInputArtifact: pipelinechannel--Plan-plan
              transform_graph:
                taskOutputArtifact:
                  outputArtifactKey: transform_graph
                  producerTask: Transform
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: Trainer
        Transform:
          cachingOptions: {}
          componentRef:
            name: Transform
          inputs:
            artifacts:
              examples:
                componentInputArtifact: pipelinechannel--ExampleGen-summaries
              schema:
                componentInputArtifact: pipelinechannel--SchemaGen-schema
            parameters:
              custom_config:
                runtimeValue:
                  constant: 'null'
              disable_statistics:
                runtimeValue:
                  constant: 1.0
              force_tf_compat_v1:
                runtimeValue:
                  constant: 0.0
              preprocessing_fn:
                runtimeValue:
                  constant: components.transform.preprocessing.preprocessing_fn
              splits_config:
                runtimeValue:
                  constant: |-
                    {
                      "analyze": [
                        "train"
                      ]
                    }
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 2.0
            backoffMaxDuration: 2592000s
            maxRetryCount: 2
          taskInfo:
            name: Transform
    inputDefinitions:
      artifacts:
        pipelinechannel--ExampleGen-examples:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        pipelinechannel--ExampleGen-summaries:
          artifactType:
            instanceSchema: |
              title: tfx.Examples
              type: object
              properties:
                span:
                  type: integer
                  description: Span for an artifact.
                version:
                  type: integer
                  description: Version for an artifact.
                split_names:
                  type: string
                  description: JSON-encoded list of splits for an artifact. Empty string means artifact
                    has no split.
        pipelinechannel--Plan-plan:
          artifactType:
            instanceSchema: |
              title: tfx.HyperParameters
              type: object
        pipelinechannel--SchemaGen-schema:
          artifactType:
            instanceSchema: |
              title: tfx.Schema
              type: object
      parameters:
        pipelinechannel--DataCheck-anomalies-verdict:
          parameterType: STRING
deploymentSpec:
  executors:
    DataCheck_executor:
      container:
        args:
        - --executor_class_path
        - components.validate.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"examples": {"artifactType": {"instanceSchema": "title: tfx.Examples\ntype: object\nproperties:\n  span:\n    type:
          integer\n    description: Span for an artifact.\n  version:\n    type: integer\n    description: Version
          for an artifact.\n  split_names:\n    type: string\n    description: JSON-encoded list of splits for an
          artifact. Empty string means artifact\n      has no split.\n"}}, "plan": {"artifactType": {"instanceSchema":
          "title: tfx.HyperParameters\ntype: object\n"}}, "schema": {"artifactType": {"instanceSchema": "title:
          tfx.Schema\ntype: object\n"}}, "statistics": {"artifactType": {"instanceSchema": "title: tfx.ExampleStatistics\ntype:
          object\nproperties:\n  span:\n    type: integer\n    description: Span for an artifact.\n  split_names:\n    type:
          string\n    description: JSON-encoded list of splits for an artifact. Empty string means artifact\n      has
          no split.\n"}}}}'
        - --task
        - '{"node": "DataCheck", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.0
          memoryRequest: 4.0
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4G
          resourceMemoryRequest: 4G
    Evaluator_executor:
      container:
        args:
        - --executor_class_path
        - components.evaluate.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"examples": {"artifactType": {"instanceSchema": "title: tfx.Examples\ntype: object\nproperties:\n  span:\n    type:
          integer\n    description: Span for an artifact.\n  version:\n    type: integer\n    description: Version
          for an artifact.\n  split_names:\n    type: string\n    description: JSON-encoded list of splits for an
          artifact. Empty string means artifact\n      has no split.\n"}}, "model": {"artifactType": {"instanceSchema":
          "title: tfx.Model\ntype: object\n"}}, "model_run": {"artifactType": {"instanceSchema": "title: tfx.ModelRun\ntype:
          object\n"}}, "plan": {"artifactType": {"instanceSchema": "title: tfx.HyperParameters\ntype: object\n"}}}}'
        - --task
        - '{"node": "Evaluator", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 4.0
          memoryLimit: 8.0
          memoryRequest: 8.0
          resourceCpuRequest: '4'
          resourceMemoryLimit: 8G
          resourceMemoryRequest: 8G
    ExampleGen_executor:
      container:
        args:
        - --executor_class_path
        - components.ingest.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"plan": {"artifactType": {"instanceSchema": "title: tfx.HyperParameters\ntype: object\n"}}}}'
        - --task
        - '{"node": "ExampleGen", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 4.0
          memoryLimit: 8.0
          memoryRequest: 8.0
          resourceCpuRequest: '4'
          resourceMemoryLimit: 8G
          resourceMemoryRequest: 8G
    Plan_executor:
      container:
        args:
        - --executor_class_path
        - components.plan.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"parameters": {"epochs": {"parameterType": "STRING"}, "force": {"parameterType": "NUMBER_INTEGER"},
          "root": {"parameterType": "STRING"}, "run_id": {"parameterType": "STRING"}, "settings": {"parameterType":
          "STRING"}, "source": {"parameterType": "STRING"}}}'
        - --task
        - '{"node": "Plan", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.0
          memoryRequest: 4.0
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4G
          resourceMemoryRequest: 4G
    Pusher_executor:
      container:
        args:
        - --executor_class_path
        - components.push.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"blessing": {"artifactType": {"instanceSchema": "title: tfx.ModelBlessing\ntype: object\n"}},
          "model": {"artifactType": {"instanceSchema": "title: tfx.Model\ntype: object\n"}}, "plan": {"artifactType":
          {"instanceSchema": "title: tfx.HyperParameters\ntype: object\n"}}}}'
        - --task
        - '{"node": "Pusher", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.0
          memoryRequest: 8.0
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8G
          resourceMemoryRequest: 8G
    SchemaGen_executor:
      container:
        args:
        - --executor_class_path
        - tfx.components.schema_gen.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"statistics": {"artifactType": {"instanceSchema": "title: tfx.ExampleStatistics\ntype:
          object\nproperties:\n  span:\n    type: integer\n    description: Span for an artifact.\n  split_names:\n    type:
          string\n    description: JSON-encoded list of splits for an artifact. Empty string means artifact\n      has
          no split.\n"}}}, "parameters": {"exclude_splits": {"parameterType": "STRING"}, "infer_feature_shape":
          {"parameterType": "NUMBER_INTEGER"}}}'
        - --task
        - '{"node": "SchemaGen", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.0
          memoryRequest: 4.0
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4G
          resourceMemoryRequest: 4G
    StatisticsGen_executor:
      container:
        args:
        - --executor_class_path
        - tfx.components.statistics_gen.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"examples": {"artifactType": {"instanceSchema": "title: tfx.Examples\ntype: object\nproperties:\n  span:\n    type:
          integer\n    description: Span for an artifact.\n  version:\n    type: integer\n    description: Version
          for an artifact.\n  split_names:\n    type: string\n    description: JSON-encoded list of splits for an
          artifact. Empty string means artifact\n      has no split.\n"}}}, "parameters": {"exclude_splits": {"parameterType":
          "STRING"}}}'
        - --task
        - '{"node": "StatisticsGen", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.0
          memoryRequest: 4.0
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4G
          resourceMemoryRequest: 4G
    Trainer_executor:
      container:
        args:
        - --executor_class_path
        - components.train.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"examples": {"artifactType": {"instanceSchema": "title: tfx.Examples\ntype: object\nproperties:\n  span:\n    type:
          integer\n    description: Span for an artifact.\n  version:\n    type: integer\n    description: Version
          for an artifact.\n  split_names:\n    type: string\n    description: JSON-encoded list of splits for an
          artifact. Empty string means artifact\n      has no split.\n"}}, "plan": {"artifactType": {"instanceSchema":
          "title: tfx.HyperParameters\ntype: object\n"}}, "transform_graph": {"artifactType": {"instanceSchema":
          "title: tfx.TransformGraph\ntype: object\n"}}}}'
        - --task
        - '{"node": "Trainer", "engine": "kubeflow", "tries": 3, "needs_gpu": true, "beam_args": ["--runner=FnApiRunner",
          "--sdk_container_image=registry.example/everlens:gpu"], "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuRequest: 4.0
          memoryLimit: 16.0
          memoryRequest: 16.0
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16G
          resourceMemoryRequest: 16G
    Transform_executor:
      container:
        args:
        - --executor_class_path
        - tfx.components.transform.executor.Executor
        - --json_serialized_invocation_args
        - '{{$}}'
        - --json_serialized_inputs_spec_args
        - '{"artifacts": {"examples": {"artifactType": {"instanceSchema": "title: tfx.Examples\ntype: object\nproperties:\n  span:\n    type:
          integer\n    description: Span for an artifact.\n  version:\n    type: integer\n    description: Version
          for an artifact.\n  split_names:\n    type: string\n    description: JSON-encoded list of splits for an
          artifact. Empty string means artifact\n      has no split.\n"}}, "schema": {"artifactType": {"instanceSchema":
          "title: tfx.Schema\ntype: object\n"}}}, "parameters": {"custom_config": {"parameterType": "STRING"}, "disable_statistics":
          {"parameterType": "NUMBER_INTEGER"}, "force_tf_compat_v1": {"parameterType": "NUMBER_INTEGER"}, "preprocessing_fn":
          {"parameterType": "STRING"}, "splits_config": {"parameterType": "STRING"}}}'
        - --task
        - '{"node": "Transform", "engine": "kubeflow", "tries": 3, "beam_args": ["--runner=FnApiRunner", "--sdk_container_image=registry.example/everlens:gpu"],
          "webhook_secret": "everlens-webhook"}'
        command:
        - python
        - -m
        - pipeline.engines.entrypoint
        image: registry.example/everlens:gpu
        resources:
          cpuRequest: 1.0
          memoryLimit: 4.0
          memoryRequest: 4.0
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4G
          resourceMemoryRequest: 4G
pipelineInfo:
  name: everlens-photos
root:
  dag:
    tasks:
      Plan:
        cachingOptions: {}
        componentRef:
          name: Plan
        inputs:
          parameters:
            epochs:
              componentInputParameter: epochs
            force:
              componentInputParameter: force
            root:
              componentInputParameter: root
            run_id:
              componentInputParameter: run_id
            settings:
              runtimeValue:
                constant: |-
                  {
                   "name": "photos",
                   "root": "/data/everlens",
                   "data": {
                    "source": "/data/photos",
                    "task": "auto",
                    "normal": null,
                    "labels": [],
                    "images": null,
                    "columns": {},
                    "label_pattern": null,
                    "exclude": [],
                    "find_masks": true,
                    "bits": "auto",
                    "value_range": "auto",
                    "encoding": null,
                    "stored_size": "auto",
                    "test_share": "auto",
                    "validation_share": "auto",
                    "group_pattern": null,
                    "group_related": true,
                    "rename": {},
                    "retire": []
                   },
                   "model": {
                    "name": "auto",
                    "weights": "auto",
                    "mean": [],
                    "deviation": [],
                    "image_size": "auto",
                    "max_latency_ms": null,
                    "keep_network": "auto",
                    "warm_start": true,
                    "data_format": "channels_last"
                   },
                   "train": {
                    "effort": "auto",
                    "epochs": "auto",
                    "batch_size": "auto",
                    "batch_per_replica": true,
                    "seed": 0,
                    "deterministic": false,
                    "view": "auto",
                    "flip": "auto",
                    "min_crop_area": "auto",
                    "randaugment": 0.0,
                    "mixup": 0.0,
                    "cutmix": 0.0,
                    "mean_subtract": true,
                    "standardize": true,
                    "cache": "auto",
                    "shuffle_buffer": 10000,
                    "file_shuffle_buffer": 1024,
                    "tf_data_service": null,
                    "service_sharding": "dynamic",
                    "service_workers": 2,
                    "service_host": "127.0.0.1",
                    "optimizer": "auto",
                    "learning_rate": "auto",
                    "learning_rate_batch": "auto",
                    "schedule": "cosine",
                    "warmup_epochs": "auto",
                    "weight_decay": "auto",
                    "label_smoothing": "auto",
                    "class_weights": "auto",
                    "frozen_stages": "auto",
                    "patience": "auto",
                    "max_minutes": null,
                    "max_steps": null,
                    "precision": "auto",
                    "steps_per_execution": "auto",
                    "checkpoint_seconds": 60.0
                   },
                   "decide": {
                    "costs": {},
                    "target_accuracy": null,
                    "false_alarms": 0.05
                   },
                   "gate": {
                    "min_accuracy": "auto",
                    "min_recall": null,
                    "margin": "auto",
                    "max_recall_loss": 0.1,
                    "class_limits": {},
                    "min_new_class_recall": 0.5,
                    "must_pass": null
                   },
                   "operations": {
                    "approve": false,
                    "clean_after_run": false,
                    "keep": 5
                   },
                   "cloud": {
                    "image": "registry.example/everlens:gpu",
                    "endpoint": "http://localhost:8080",
                    "project": null,
                    "region": null,
                    "network": null,
                    "service_account": null,
                    "namespace": null,
                    "timezone": "UTC",
                    "volume": "everlens-data",
                    "mount_path": "/data",
                    "webhook_secret": "everlens-webhook",
                    "mlflow_secret": null,
                    "s3_secret": null,
                    "retries": 2,
                    "cpus": {},
                    "memory_gb": {},
                    "node_selector": {},
                    "tolerations": {},
                    "gpus": 1,
                    "training": null
                   },
                   "beam_args": []
                  }
            source:
              componentInputParameter: source
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 2.0
          backoffMaxDuration: 2592000s
          maxRetryCount: 2
        taskInfo:
          name: Plan
      condition-1:
        componentRef:
          name: comp-condition-1
        dependentTasks:
        - Plan
        inputs:
          artifacts:
            pipelinechannel--Plan-plan:
              taskOutputArtifact:
                outputArtifactKey: plan
                producerTask: Plan
          parameters:
            pipelinechannel--Plan-plan-decision:
              taskOutputParameter:
                outputParameterKey: plan-decision
                producerTask: Plan
        taskInfo:
          name: condition-1
        triggerPolicy:
          condition: inputs.parameter_values['pipelinechannel--Plan-plan-decision'] == 'run'
  inputDefinitions:
    parameters:
      epochs:
        defaultValue: auto
        description: A number, or auto.
        isOptional: true
        parameterType: STRING
      force:
        defaultValue: 0.0
        description: 1 trains even if nothing changed.
        isOptional: true
        parameterType: NUMBER_INTEGER
      root:
        defaultValue: /data/everlens
        description: Where all is written. Served models are in its serving folder.
        isOptional: true
        parameterType: STRING
      run_id:
        defaultValue: ''
        description: Names the run's folder under runs. Leave it empty to have one made.
        isOptional: true
        parameterType: STRING
      source:
        defaultValue: /data/photos
        description: The labelled images.
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: tfx-1.21.0
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        DataCheck_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        Evaluator_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        ExampleGen_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        Plan_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        Pusher_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        SchemaGen_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        StatisticsGen_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        Trainer_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
        Transform_executor:
          pvcMount:
          - constant: everlens-data
            mountPath: /data
            pvcNameParameter:
              runtimeValue:
                constant: everlens-data
          secretAsEnv:
          - keyToEnv:
            - envVar: EVERLENS_WEBHOOK_URL
              secretKey: url
            optional: true
            secretName: everlens-webhook
            secretNameParameter:
              runtimeValue:
                constant: everlens-webhook
