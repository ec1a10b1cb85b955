"""The small apps that Tunebank is measured beside, each on the same uvicorn."""

import os

import sqlalchemy as sa
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from starlette.staticfiles import StaticFiles

_BODY = b'{"algorithm": 3}'
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_BODY))]


async def bare(scope, receive, send):
    """A constant answer: the most that this uvicorn can do."""
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        await send({"type": "http.response.body", "body": _BODY})


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "results"
    id: Mapped[int] = mapped_column(primary_key=True)
    operation: Mapped[str] = mapped_column(index=True)
    algorithm: Mapped[int]
    run_time: Mapped[str]


class Result(BaseModel):
    gemm: dict[str, int]
    runTime: str  # noqa: N815


engine = sa.create_engine(os.environ.get("DATABASE", "sqlite:///orm.db?timeout=60"), pool_size=40)
plain = FastAPI()
plain.mount("/files", StaticFiles(directory="."))


@plain.get("/")
def prepare():
    if engine.name == "sqlite":
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    Base.metadata.create_all(engine)


@plain.post("/v1/results")
def store(operation: str, result: Result):
    with Session(engine) as session:
        session.add(
            Row(operation=operation, algorithm=result.gemm["algorithm"], run_time=result.runTime)
        )
        session.commit()
