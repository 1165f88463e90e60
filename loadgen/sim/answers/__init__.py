"""The bytes of a simulated reply, in each API: `events` for one chunk's tokens, `whole`, and a stream's `error`."""

from loadgen.sim.answers.chat import Chat
from loadgen.sim.answers.messages import Messages
from loadgen.sim.answers.responses import Responses

Answer = Chat | Messages | Responses
ANSWERS: dict[str, type[Answer]] = {"chat": Chat, "messages": Messages, "responses": Responses}
