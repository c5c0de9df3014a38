"""`Generic`, as a base that a compiled class can have. It must come after a compiled base."""

from types import GenericAlias
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import Generic as Generic
else:

    class Generic:
        __slots__ = ()

        def __class_getitem__(cls, parameters):
            return cls if cls is Generic else GenericAlias(cls, parameters)
