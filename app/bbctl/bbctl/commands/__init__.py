"""
The commands, by subject. Each module has its work, its views and a table COMMANDS, in which most entries
stand for one RPC method, and each argument for one of its parameters.
"""

from .. import completion
from . import bdevs, doctor, exports, integrity, members, quotas, sharing, space, target, watching

_SUBJECTS = (doctor, watching, sharing, space, quotas, members, exports, bdevs, integrity, target, completion)
COMMANDS = tuple(command for subject in _SUBJECTS for command in subject.COMMANDS)
