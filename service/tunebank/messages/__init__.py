"""Protobuf messages and their encodings. The `*_pb2` files are generated from protos/."""
