from .chinese import ChineseNames as ChineseNames
from .english import EnglishNames as EnglishNames
