from .scoring.job import score as score
from .simulation import explore as explore
from .simulation import simulate as simulate
from .training import train as train
