"""A LiteLLM callback that appends to $SPEND_ROWS the rows that it would write to LiteLLM_SpendLogs.

Its own database layer downloads an engine as it starts, which a test cannot count on.
"""

import json
import os

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy.spend_tracking.spend_tracking_utils import get_logging_payload


class Rows(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        with open(os.environ["SPEND_ROWS"], "a") as file:
            print(json.dumps(get_logging_payload(kwargs, response_obj, start_time, end_time), default=str), file=file)


rows = Rows()
