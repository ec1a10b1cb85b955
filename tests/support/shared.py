"""The public files in ../shared, and the producers' own message classes."""

from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from support.servers import ROOT

SHARED = ROOT.parent / "shared"
DATA = SHARED / "data"
PRODUCERS = ("tensorflow-2020", "tensorflow-2.21", "jax-0.10.2", "jax-0.12.2")


def files(pattern):
    return sorted(path for path in DATA.glob(pattern) if path.is_file())


def descriptor_set(producer):
    data = (SHARED / "schemas" / f"{producer}.binpb").read_bytes()
    return descriptor_pb2.FileDescriptorSet.FromString(data)


@cache
def pool(producer):
    found = descriptor_pool.DescriptorPool()
    for file in descriptor_set(producer).file:
        found.Add(file)
    return found


def theirs(producer, name, text="", **options):
    kind = message_factory.GetMessageClass(pool(producer).FindMessageTypeByName(name))
    return text_format.Parse(text, kind(), descriptor_pool=pool(producer), **options)
