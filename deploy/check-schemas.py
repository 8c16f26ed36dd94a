"""Tries the JSON Schemas in a folder with a real validator: every example passes, and mistyped files fail."""

import json
import pathlib
import re
import sys
import tomllib

import jsonschema

REPOSITORY = pathlib.Path(__file__).resolve().parent.parent
AUDIT = 'kind = "audit"\nsnapshot = "firefly/memory"\nqueries.n = "SELECT 1"\n'
VALID = [
    ("job", AUDIT + 'at = 2100-01-01T03:30:00\nalert = "operator"\nafter = { job = "trial", delay = "24h" }'),
    ("job", AUDIT + "since = 2026-10-12"),
    ("agent", 'stores.cards = { path = "cards.db", writable = "lookups.outcome" }'),
    ("lantern", 'names = "bench"'),
    ("agent", ""),
]
MISTYPED = [
    ("job", 'argv = ["true"]'),
    ("job", 'kind = "audits"'),
    ("job", 'kind = "command"\nargv = "echo hello"'),
    ("job", AUDIT + 'crn = "* * * * *"'),
    ("job", AUDIT + 'argv = ["true"]'),
    ("job", AUDIT + 'overlap = "never"'),
    ("job", AUDIT + "timeout = 60"),
    ("job", AUDIT + "retries = -1"),
    ("job", AUDIT + 'at = ["2100-01-01"]'),
    ("job", AUDIT + 'after = { job = "trial", dealy = "1h" }'),
    ("job", AUDIT.replace("firefly/memory", "memory")),
    ("agent", 'store.cards.path = "cards.db"'),
    ("agent", 'stores.cards.timezone = "UTC"'),
    ("agent", 'commands.disk.argv = "df -h"'),
    ("lantern", 'channels.operator.kind = "email"'),
    ("lantern", 'retention.snapshot = "7d"'),
]


def kind_of(name):
    return "lantern" if name.endswith("lantern.toml") else "agent" if name.endswith("agent.toml") else "job"


def examples():
    for page in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("deploy/**/*.md")]:
        for block in re.finditer(r"^ *```toml\n( *# (\S+).*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL):
            yield kind_of(block[2]), block[1]
    for file in [*REPOSITORY.glob("deploy/**/*.toml"), *REPOSITORY.glob("jobs/src/kinds/*/template.toml")]:
        yield kind_of(file.name), file.read_text()


def main(folder):
    validators = {}
    for kind in ["job", "agent", "lantern"]:
        schema = json.loads((folder / f"{kind}.json").read_text())
        jsonschema.Draft7Validator.check_schema(schema)
        validators[kind] = jsonschema.Draft7Validator(schema)
    valid = [*VALID, *examples()]
    faults = [
        f"the {kind} schema refuses this ({error.message}):\n{text}"
        for kind, text in valid
        for error in validators[kind].iter_errors(tomllib.loads(text))
    ]
    faults += [
        f"the {kind} schema accepts this:\n{text}"
        for kind, text in MISTYPED
        if validators[kind].is_valid(tomllib.loads(text))
    ]
    if faults:
        sys.exit("\n\n".join(faults))
    print(f"jsonschema: {len(valid)} files pass, and {len(MISTYPED)} mistyped ones fail")


main(pathlib.Path(sys.argv[1]))
