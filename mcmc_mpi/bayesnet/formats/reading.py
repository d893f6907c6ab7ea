"""Open a network file and hand it to the reader of its format."""

import gzip
import os
import zlib

from mcmc_mpi.bayesnet.dynamic import DynamicNetwork
from mcmc_mpi.bayesnet.formats.bif import read_bif
from mcmc_mpi.bayesnet.formats.hugin import read_net
from mcmc_mpi.bayesnet.formats.markup import read_xml
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import printable

MAX_BYTES = 2**30
_XML = (".xml", ".xmlbif", ".bifxml", ".xbif", ".xdsl")
_TEXT_READERS = {".bif": read_bif, ".net": read_net, ".hugin": read_net, ".oobn": read_net}


def load(path: str | os.PathLike[str]) -> Network | DynamicNetwork:
    """Read BIF, XMLBIF, Hugin NET or GeNIe XDSL, each of which may be gzipped.

    An XDSL file with a temporal plate gives a `DynamicNetwork`.
    """
    shown, name = printable(os.fspath(path)), os.fspath(path).lower()
    try:
        with gzip.open(path) if name.endswith(".gz") else open(path, "rb", buffering=0) as file:
            data = bytearray()
            while len(data) <= MAX_BYTES and (chunk := file.read(2**16)):
                data += chunk
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {shown}: {reason}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{shown} holds more than {MAX_BYTES >> 30} GiB, which is the limit.")

    suffix = os.path.splitext(name.removesuffix(".gz"))[1]
    # Weka saves XMLBIF as .bif.
    if suffix in _XML or data.startswith((b"<", b"\xef\xbb\xbf<")):
        return read_xml(shown, bytes(data))
    if suffix not in _TEXT_READERS:
        endings = ", ".join([*_TEXT_READERS, *_XML])
        raise InputError(f"{shown}: the name of a network file ends in one of {endings}.")
    # Comments in other encodings are harmless, and names in them are refused later.
    text = (
        data.decode(errors="replace")
        .removeprefix("\ufeff")
        .replace("\r\n", "\n")
        .replace("\r", "\n")
    )
    return _TEXT_READERS[suffix](shown, text)
