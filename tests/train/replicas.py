"""Runs a job on this host's share of the replicas, then writes down what each replica holds."""

import os
import sys

import tensorflow as tf

from components.array_files import save_arrays
from components.train import job, job_spec

location, name, cpus = sys.argv[1:]
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * int(cpus)
)
training = job.train(location)
arrays = {"validation_ids": training.score_validation().ids}
# The optimizer's state is what shows a drift: the best weights are assigned to every replica at the end.
state = [weight.value for weight in training.learner.network.weights] + training.learner.optimizer.state
for replica in range(int(cpus)):
    arrays |= job_spec.numbered(
        [variable.values[replica].numpy() for variable in state], f"replica{replica}-"
    )
save_arrays(job_spec.beside(location, name), arrays)
os._exit(0)
