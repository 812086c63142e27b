"""No secret reaches a model, a spec, a stored file or a message."""

import json
import os
import traceback

import pytest

from components import tasks
from components.artifacts.plan import RunPlan
from components.config.beam_flags import unsafe_flags
from components.config.data import DataSettings
from components.errors import InvalidError
from components.io import storage
from components.settings import Settings
from pipeline.config import load_settings
from tests.support.leaks import files_holding

SECRET = "wJalrXUtnFEMI7K7MDENG"
# Only the flag's name can give this one away.
WORD = "swordfish"
REFUSED_FLAGS = [
    [f"--s3_secret_access_key={WORD}"],
    ["--s3_secret_access_key", WORD],
    [f"--s3_secret_access_key {WORD}"],
    [f"--s3-session-token={WORD}"],
    [f"--s3_sec={WORD}"],
    ["--aws_sess", WORD],
    [f"--awsSecretKey={WORD}"],
    [f"--azure_connection_string={WORD}"],
    [f"--runner=DirectRunner --db_pass {WORD}"],
    [f"--labels=api_key={WORD}"],
    [f"--experiments=a,fs.s3a.secret.key={WORD}"],
    [f'--environment_config={{"env": {{"HF_TOKEN": "{WORD}"}}}}'],
    [f'--environment_config={{"env": {{"\\u0074oken": "{WORD}"}}}}'],
    [f'--environment_config={{"env": {{"OTHER": "{SECRET}"}}}}'],
    ["--environment_option", f"process_variables=A=1,PASSWORD={WORD}"],
    [f"--job_server_jvm_property=-Djavax.net.ssl.keyStorePassword={WORD}"],
    [f"--dask_client_address=tcp://me:{WORD}@127.0.0.1:9"],
    [f"--dask_client_address=me:{WORD}@127.0.0.1:9"],
    [f"--sdk_location=http://127.0.0.1:9/beam.whl?x={WORD}"],
    [f"--temp_location=gs://bucket/temp?X-Goog-Signature={WORD}"],
    [f"--never_heard_of={SECRET}"],
    [SECRET],
]
HARMLESS_FLAGS = [
    "--runner=apache_beam.runners.dask.dask_runner.DaskRunner",
    "--dask_client_address=tcp://auth-scheduler7:8786",
    "--project=vision-prod-482913a7",
    "--region=us-central1",
    "--temp_location=gs://my-bucket/tokens/2024?draft",
    "--service_account_email=everlens@my-project.iam.gserviceaccount.com",
    f"--sdk_container_image=registry.example:5000/token-reader@sha256:{'0a' * 32}",
    f"--sdk_container_image=everlens:1@sha256:{'0a' * 32}",
    "--dataflow_kms_key=projects/p1/locations/eu/keyRings/ring2024/cryptoKeys/key1",
    "--subnetwork=https://www.googleapis.com/compute/v1/projects/p/regions/us-east1/subnetworks/net01",
    "--dataflow_service_options=worker_accelerator=type:nvidia-l4;count:1;install-nvidia-driver",
    "--experiments=use_runner_v2,min_num_workers=3",
    '--labels={"team": "vision2"}',
    "--worker_machine_type=n1-standard-8",
    "--autoscaling_algorithm=THROUGHPUT_BASED",
    "--environment_config=apache/beam_python3.11_sdk:2.70.0",
    '--environment_config={"command": "/opt/apache/beam2024/boot"}',
    "--direct_running_mode=multi_processing",
    "--s3_endpoint_url=http://minio:9000",
    "--enable_hot_key_logging",
    "--no_auth",
    "--checkpointing_mode=EXACTLY_ONCE",
]
ADDRESS_KEYS = [
    *("root", "data.source", "data.images", "data.labels", "model.weights", "gate.must_pass"),
    *("train.tf_data_service", "cloud.endpoint", "cloud.training.endpoint", "cloud.image"),
]
ADDRESSES = [
    f"s3://me:{WORD}@bucket/x",
    f"s3://me:with/slash{WORD}@bucket/x",
    f"s3://bucket/x?X-Amz-Signature={WORD}",
    f"http://{WORD}@127.0.0.1:9/x",
    f"http://127.0.0.1:9/x?sv=1&se={WORD}",
    f"grpc://me:{WORD}@localhost:9",
    f"me:{WORD}@localhost/x",
]


def refusal(*overrides):
    """Returns all that a log would show of the error."""
    with pytest.raises(InvalidError) as caught:
        load_settings(os.devnull, ["data.source=photos", *overrides])
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("flags", REFUSED_FLAGS, ids=" ".join)
def test_a_secret_in_beam_args_is_refused_with_the_way_to_give_it(flags):
    said = refusal(f"beam_args={json.dumps(flags)}")
    assert "AWS_SECRET_ACCESS_KEY" in said and "cloud.s3_secret" in said
    assert WORD not in said and SECRET not in said


def test_ordinary_flags_pass():
    assert Settings(data={"source": "photos"}, beam_args=HARMLESS_FLAGS).beam_args == HARMLESS_FLAGS


def test_of_beams_own_flags_just_the_credentials_are_refused_by_name():
    from apache_beam.options import pipeline_options

    parser = pipeline_options._BeamArgumentParser(conflict_handler="resolve")
    for options in pipeline_options.PipelineOptions.__subclasses__():
        if options.__module__ == pipeline_options.__name__:
            options._add_argparse_args(parser)
    flags = [flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings]
    assert len(flags) > 100
    keys = ("access_key_id", "secret_access_key", "session_token")
    credentials = {f"--{service}_{key}" for service in ("s3", "aws") for key in keys}
    expected = {*credentials, "--azure_connection_string"}.intersection(flags)
    assert set(unsafe_flags(f"{flag}=word" for flag in flags)) == expected


@pytest.mark.parametrize("key", ADDRESS_KEYS)
def test_a_secret_in_an_address_is_refused_and_not_repeated(key):
    for address in ADDRESSES:
        said = refusal(f"{key}={address}")
        assert f"{key}: the address has a login or a signed query" in said
        assert WORD not in said


@pytest.mark.parametrize(
    "override",
    [
        f"cloud.webhook_secret=http://127.0.0.1:9/services/{WORD}",
        f"cloud.s3_secret=A/{WORD}",
        f"beam_args=--s3_secret_access_key={WORD}",
        f"beam_args=[--s3_secret_access_key: {WORD}]",
        f"beam_args=[--s3_secret_access_key={WORD}",
        f"beam_args --s3_secret_access_key {WORD}",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(override):
    assert WORD not in refusal(override)


def test_python_gets_the_same_refusal():
    with pytest.raises(InvalidError, match="signed query"):
        Settings(data=DataSettings(source=f"gs://bucket/photos?token={WORD}"))


@pytest.mark.parametrize(
    "command",
    ["run", "check", "init photos --force", "compile --engine kubeflow", "schedule apply --cron @weekly"],
)
def test_no_command_writes_or_prints_a_refused_secret(call, workdir, command):
    answer = call(*command.split(), "--set", f"beam_args=[--s3_secret_access_key={SECRET}]", "--json")
    assert answer["outcome"] == "invalid"
    assert "may hold a secret" in answer["reason"]
    assert SECRET not in answer.stdout + answer.stderr
    assert files_holding(workdir, SECRET) == []


def test_a_model_holds_no_beam_args(deployment):
    deployment.run(beam_args=[f"--labels={WORD}"])
    assert files_holding(deployment.root.runs(), WORD)
    assert files_holding(deployment.root.serving(), WORD) == []


def with_old_secret(location, field):
    """Makes a stored file what a release that took the flag would have written."""
    fields = json.loads(storage.read_bytes(location))
    fields[field]["beam_args"] = [f"--s3_secret_access_key={SECRET}"]
    storage.write_bytes(location, json.dumps(fields).encode())


def test_a_root_that_holds_an_old_secret_still_opens(deployment, operate):
    for _ in range(2):
        result = deployment.run()
        plan = deployment.root.runs(result.run, "plan.json")
        with_old_secret(plan, "settings")
        with_old_secret(f"{result.model_dir}/assets.extra/version.json", "configuration")
    assert RunPlan.load(plan).run == result.run
    for command in (["status"], ["models"], ["rollback", "--reason", "a test"], ["clean"]):
        status, answer = operate(*command)
        assert status == 0, answer
        assert SECRET not in json.dumps(answer)
    assert storage.exists(deployment.root.serving(3))
    assert files_holding(deployment.root.serving(3), SECRET) == []


def test_a_signed_url_in_a_manifest_is_neither_stored_nor_shown(call, workdir):
    rows = [f"{path},{path.parent.name}" for path in workdir.glob("photos/*/*.png")]
    rows += [f"http://me:{SECRET}@127.0.0.1:9/a.png?X-Amz-Signature={SECRET},top"]
    (workdir / "labels.csv").write_text("\n".join(["path,label", *rows]))
    answer = call("check", "--set", "data.source=labels.csv", "--list", "all.csv")
    assert "/a.png,rejected" in (workdir / "all.csv").read_text()
    assert SECRET not in answer.stdout + answer.stderr
    assert files_holding(workdir, SECRET) == [str(workdir / "labels.csv")]


def test_an_address_outside_the_configuration_is_not_repeated(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://me:{SECRET}@127.0.0.1:9")
    for location in ("s3://bucket/photos", f"http://127.0.0.1:9/a.png?sig={SECRET}"):
        with pytest.raises(InvalidError) as caught:
            storage.exists(location)
        assert SECRET not in str(caught.value)


def test_a_token_that_cannot_be_sent_is_not_repeated(cli, kubeflow, monkeypatch):
    from tests.support.cloud import project

    monkeypatch.setenv("EVERLENS_KFP_TOKEN", f"{SECRET}\nand more")
    answer = cli("schedule", "list", "--engine", "kubeflow", settings=project(kubeflow))
    assert answer["outcome"] == "invalid"
    assert SECRET not in answer.stdout + answer.stderr


def test_dataflow_needs_an_image():
    fields = {"data": {"source": "photos"}, "beam_args": ["--runner=DataflowRunner"]}
    with pytest.raises(InvalidError, match=r"cloud\.image: not set"):
        tasks.beam_arguments(Settings(**fields))
    assert "--sdk_container_image=mine:1" in tasks.beam_arguments(
        Settings(**fields, cloud={"image": "mine:1"})
    )
