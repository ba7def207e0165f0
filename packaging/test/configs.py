"""Checks every shipped config with the binary, and with the JSON Schema."""

import glob
import json
import subprocess
import sys
import tomllib

import jsonschema
import yaml


def check(variables, *arguments):
    subprocess.run([sys.argv[1], *arguments, "check"], env={**variables, "IOCSYNC_API_KEY": "key"}, check=True)


schema = json.load(open("config/schema.json"))
for path in glob.glob("config/**/*.toml", recursive=True):
    check({}, "--config", path)
    jsonschema.validate(tomllib.load(open(path, "rb")), schema)
assert not jsonschema.Draft7Validator(schema).is_valid({"sinks": {"x": {"type": "file", "path": "x", "zone": "y"}}})

image = {"IOCSYNC_STATE_DIR": "/var/lib/iocsync"}
compose = yaml.safe_load(open("packaging/compose.yaml"))["services"]["iocsync"]["environment"]
check({**image, **compose, "IOCSYNC_API__BASE_URL": "https://intel.example/api/public/v1"})
claim, deployment = yaml.safe_load_all(open("packaging/kubernetes.yaml"))
pod = deployment["spec"]["template"]["spec"]
check({**image, **{variable["name"]: variable["value"] for variable in pod["initContainers"][0]["env"]}})
assert deployment["spec"]["strategy"] == {"type": "Recreate"}
assert {"name": "state", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}} in pod["volumes"]
