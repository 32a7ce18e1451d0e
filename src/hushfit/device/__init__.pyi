from .client.device import Device as Device
from .client.form import RecordError as RecordError
from .client.host import Storage as Storage
from .client.host import Transport as Transport
from .declaring import init as init
from .task import Task as Task
from .training.simulate import simulate as simulate
from .training.train import train as train
