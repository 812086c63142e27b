"""A compiled spec as the YAML file that kfp and Vertex AI read."""

import yaml

from pipeline.engines.cluster import Spec


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def spec_text(spec: Spec) -> str:
    documents = [spec.pipeline, spec.platform] if spec.platform else [spec.pipeline]
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=True, width=110)
