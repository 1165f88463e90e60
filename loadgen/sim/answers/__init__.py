"""The APIs that the simulated fleet answers. To add one, write a subclass of `Answer` and list it here."""

from loadgen.sim.answers.answer import Answer
from loadgen.sim.answers.chat import ChatAnswer
from loadgen.sim.answers.messages import MessagesAnswer
from loadgen.sim.answers.responses import ResponsesAnswer

ANSWERS: tuple[type[Answer], ...] = (ChatAnswer, MessagesAnswer, ResponsesAnswer)
