from .client.device import Device as Device
from .client.form import RecordError as RecordError
from .client.host import Storage as Storage
from .client.host import Transport as Transport
from .declaring import init as init
from .native.storage import FolderStorage as FolderStorage
from .native.transport import HttpTransport as HttpTransport
from .task import Task as Task
