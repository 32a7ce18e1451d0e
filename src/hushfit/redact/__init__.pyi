from .memory import Memory as Memory
from .output.filter import OutputFilter as OutputFilter
from .output.index import RecordIndex as RecordIndex
from .redactor import Redacted as Redacted
from .redactor import Redactor as Redactor
from .redactor import redact as redact
from .spans import Span as Span
from .stream import Stream as Stream
