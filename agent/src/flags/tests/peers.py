"""Reads each case of cases.json before and after its edit, and prints those that are wrong."""

import configparser
import io
import json
import logging
import subprocess
import tomllib

import dotenv
import yaml

logging.disable()


def read_ini(text):
    parser = configparser.ConfigParser()
    parser.read_string(text)
    return {section: dict(parser[section]) for section in parser.sections()}


def read_dotenv(text):
    return dict(dotenv.dotenv_values(stream=io.StringIO(text)))


def read_shell(text):
    script = f"set -a\n{text}\n/usr/bin/env -0"
    done = subprocess.run(["/bin/sh", "-c", script], env={}, capture_output=True, encoding="utf-8")
    return dict(pair.split("=", 1) for pair in done.stdout.split("\0") if pair)


def check_nested(read, case):
    before = read(case["before"]) or {}
    after = read(case["after"])
    old = (before.pop("t", None) or {}).copy()
    new = after.pop("t").copy()
    was = old.pop("k", None)
    now = new.pop("k")
    assert (before, old) == (after, new), "another key changed"
    if isinstance(was, (int, float)):
        assert now == float(case["value"]), f"read {now!r}"
        assert case["format"] != "toml" or type(now) is type(was), "the type changed"
    else:
        assert now == case["value"], f"read {now!r}"


def check_env(case):
    readers = 0
    for read in (read_dotenv, read_shell):
        before = read(case["before"])
        after = read(case["after"])
        is_new = case["after"].startswith(case["before"].rstrip("\n") + "\nK=") or not case["before"]
        # Only a reader that read the old value has a say.
        if before.pop("K", None) == "x" or is_new:
            readers += 1
            assert after.pop("K") == case["value"], f"{read.__name__} differs"
            assert before == after, f"another key changed for {read.__name__}"
    assert readers, "nothing read it"


READERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load, "ini": read_ini}
agreed = 0
with open("cases.json", encoding="utf-8") as file:
    for case in json.load(file):
        try:
            if case["format"] == "env":
                check_env(case)
            else:
                check_nested(READERS[case["format"]], case)
            agreed += 1
        except Exception as error:
            print(ascii(case), ascii(error))
print(agreed, "cases agree")
