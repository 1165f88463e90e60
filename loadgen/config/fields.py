"""The types of the settings that are not numbers. Each reads a value as a flag or a config file gives it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from loadgen.config import free_form
from loadgen.config.declaration import FlagForm, setting
from loadgen.config.headers import header_name, header_value, read_headers
from loadgen.config.yaml_input import as_text
from loadgen.net.proxy import Proxy

TOLERANCE_METAVAR = "NAME=SHARE"
TOLERANCE_HELP = "Defaults: median=10%, tail=15%, throughput=10%, energy=10%, hit_rate=2%, failures=1%."

_SWITCH_POSITIONS = {"on": "on", "true": "on", "yes": "on", "off": "off", "false": "off", "no": "off"}


def _one_or_more_names(value: Any) -> list[str]:
    names = value if isinstance(value, list | tuple) else [value]
    return [as_text(name) for name in names]


def _on_off_or_text(value: Any) -> Any:
    """YAML has several words for each position of a switch."""
    return _SWITCH_POSITIONS.get(str(value).lower(), value)


def _on_or_off(value: Any) -> Any:
    if str(value).lower() not in _SWITCH_POSITIONS:
        raise ValueError("should be on or off")
    return value


def write_on_or_off(is_on: bool) -> list[str]:
    return ["on" if is_on else "off"]


def proxy_url(value: object) -> str:
    """Checked, and with ${NAME} expanded, so that its password need be on no command line."""
    url = header_value(value)
    Proxy.parse(url)
    return url


Label = Annotated[str, BeforeValidator(as_text)]
Names = Annotated[list[str], BeforeValidator(_one_or_more_names)]
OnOff = Annotated[bool, BeforeValidator(_on_or_off)]
OnOffOrText = Annotated[str, BeforeValidator(_on_off_or_text)]
HeaderName = Annotated[str, BeforeValidator(lambda value: header_name(as_text(value)))]
HeaderValue = Annotated[str, BeforeValidator(header_value)]  # one line of ASCII, in which ${NAME} is expanded
Headers = Annotated[dict[str, str], BeforeValidator(read_headers)]
ProxyUrl = Annotated[str, BeforeValidator(proxy_url)]
Changes = Annotated[dict[str, Any], BeforeValidator(free_form.changes)]
RequestFields = Annotated[dict[str, Any], BeforeValidator(free_form.request_fields)]


def tolerance_setting(default: Any) -> Any:
    """`--tolerance`, which `ab`, `mirror` and `compare` share."""
    return setting(default, TOLERANCE_METAVAR, TOLERANCE_HELP, form=FlagForm.ASSIGNMENTS)
