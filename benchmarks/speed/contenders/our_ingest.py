"""What Plan and ExampleGen do, on Beam: `our_ingest PHOTOS ROOT [NETWORK]`. It prints its own seconds."""

import json
import sys
import tempfile
import time

import apache_beam as beam

from components.artifacts import ledger
from components.ingest import ingestion, outputs
from components.ingest.tasks import beam_runner
from components.plan.planning import make_plan, new_run_id
from components.settings import Settings
from pipeline.engines.local.dag_runner import in_process_beam

if __name__ == "__main__":
    source, root, network = [*sys.argv[1:], "auto"][:3]
    settings = Settings(data={"source": source}, root=root, model={"name": network})
    began = time.perf_counter()
    with in_process_beam(), tempfile.TemporaryDirectory() as folder:
        runner = beam_runner(beam.Pipeline)
        ingested = ingestion.ingest(make_plan(settings, new_run_id()), runner)
        outputs.write_examples(ingested, ingestion.write_records(ingested, runner), folder)
        outputs.write_summaries(ingested.account.proposed, folder)
    print(json.dumps({"seconds": time.perf_counter() - began, "decoded": ingested.decoded}))
    ledger.commit(ingested.plan.root, ingested.account.proposed)
