"""Writing run.json, and reading that of any release."""

from pathlib import Path
from typing import Any

import orjson

from loadgen.errors import BadInput
from loadgen.store import folder
from loadgen.store.job import Job
from loadgen.store.lines import BOM, read_record, read_records
from loadgen.store.metadata import (
    ClientHost,
    MirrorSide,
    RecordedSettings,
    ReplicaSources,
    ReusedCalibration,
    RunMetadata,
    SampledSource,
    ServerInfo,
    SourceFlag,
    ToolCheck,
    Versions,
)
from loadgen.store.prediction import read_prediction
from loadgen.store.records import to_json
from loadgen.store.warnings import RunWarning, WarningKind

# What every release has written
_REQUIRED_TYPES = {
    "started": str,
    "command": str,
    "simulated": bool,
    "settings": dict,
    "server": dict,
    "versions": dict,
    "sources": list,
    "warnings": list,
    "job": dict,
}
_REQUIRED_INNER_KEYS = {
    "settings": ("target", "sim", "extra_body", "duration"),
    "server": ("url", "version", "fingerprint", "litellm"),
}


def _encoded(metadata: RunMetadata) -> bytes:
    return folder.pretty({"format_version": folder.FORMAT_VERSION} | to_json(metadata))


def create_run_folder(path: Path, metadata: RunMetadata) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path / folder.RUN).open("xb") as file:  # exclusive, in case two runs chose one folder at once
            file.write(_encoded(metadata))
    except OSError as error:
        raise BadInput(f"Cannot start a run in {path}: {error.strerror}. Choose another --out.") from error


def replace_metadata(path: Path, metadata: RunMetadata) -> None:
    """For a mirror, which learns of its servers as calls pass. Raises OSError on a full disk."""
    folder.replace_file(path / folder.RUN, _encoded(metadata))


def _first_lacking_key(stored: dict[str, Any]) -> str | None:
    for key, required_type in _REQUIRED_TYPES.items():
        if not isinstance(stored.get(key), required_type):
            return key
    for key, inner_keys in _REQUIRED_INNER_KEYS.items():
        for inner_key in inner_keys:
            if inner_key not in stored[key]:
                return f"{key}.{inner_key}"
    return None


def _source(stored: dict[str, Any]) -> SampledSource:
    flag = SourceFlag.GPU if stored.get("flag") == SourceFlag.GPU else SourceFlag.METRICS
    return SampledSource(stored["name"], flag, bool(stored.get("chosen")))


def _client_host(hardware: Any) -> ClientHost | None:
    if isinstance(hardware, dict) and isinstance(hardware.get("client"), dict):
        return read_record(ClientHost, hardware["client"])
    return None


def _mirror_side(stored: Any) -> MirrorSide | None:
    if isinstance(stored, dict) and stored.keys() >= {"side", "rules"}:
        return MirrorSide(stored["side"], stored["rules"])
    return None


def _from_dict(stored: dict[str, Any]) -> RunMetadata:
    calibration = stored.get("calibration")
    mirror = _mirror_side(stored.get("mirror"))
    return RunMetadata(
        started=stored["started"],
        command=stored["command"],
        simulated=stored["simulated"],
        settings=RecordedSettings.from_dict(stored["settings"]),
        server=read_record(ServerInfo, stored["server"]),
        versions=read_record(Versions, stored["versions"]),
        job=Job.from_dict(stored["job"]),
        client_host=_client_host(stored.get("hardware")),
        sources=[_source(source) for source in stored["sources"]],
        replicas=read_records(ReplicaSources, stored.get("replicas")),
        calibration=read_record(ReusedCalibration, calibration) if calibration else None,
        tool_checks=read_records(ToolCheck, stored.get("tool_checks")),
        warnings=[RunWarning(WarningKind.FROM_PREFLIGHT, message) for message in stored["warnings"]],
        prediction=read_prediction(stored["prediction"]) if stored.get("prediction") else None,
        mirror=mirror,
        mirror_is_damaged=bool(stored.get("mirror")) and mirror is None,
    )


def read_metadata(path: Path) -> RunMetadata:
    """`path` is the run's folder."""
    file = path / folder.RUN
    try:
        stored = orjson.loads(file.read_bytes().removeprefix(BOM))
        version = stored["format_version"]
        if version > folder.FORMAT_VERSION:
            raise BadInput(f"{path} has format version {version}, which is newer than this loadgen. Upgrade loadgen.")
        if lacking_key := _first_lacking_key(stored):
            raise BadInput(f"{file} is damaged: it has no `{lacking_key}`.")
        return _from_dict(stored)
    except OSError as error:
        raise BadInput(f"{path} is not a run folder: cannot read {folder.RUN} ({error.strerror}).") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadInput(f"{file} is damaged, or was not written by loadgen.") from None
