"""Lets one entry of a docstring's `Attributes:` describe several names, as in `lam, ridge: ...`."""

import re

import griffe

_NAMES = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)


class SharedEntries(griffe.Extension):
    def on_class_instance(self, *, cls, **_):
        # Griffe reads what follows the first space as a type, but not after a no-break space.
        if cls.docstring:
            joined = _NAMES.sub(lambda names: names[0].replace(", ", ",\xa0"), cls.docstring.value)
            cls.docstring.value = joined
