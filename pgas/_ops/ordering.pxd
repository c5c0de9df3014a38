from pgas_transports cimport raw

from .._async cimport future, persona
from .._comm cimport engine
