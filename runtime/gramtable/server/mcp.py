"""Offers a table's search to agents, over the Model Context Protocol."""

from dataclasses import dataclass

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from gramtable.retrieval.passages import Passage, link_to, reference
from gramtable.server.assistant import check_request
from gramtable.server.live import LiveTable
from gramtable_schemas.errors import Error


@dataclass
class Result:
    id: str
    title: str
    text: str
    url: str


@dataclass
class Results:
    results: list[Result]


def _result(passage: Passage) -> Result:
    return Result(id=passage.id, title=reference(vars(passage)), text=passage.text, url=link_to(passage))


def mcp_server(live: LiveTable) -> MCPServer:
    server, read_only = MCPServer("gramtable"), ToolAnnotations(read_only_hint=True, open_world_hint=False)

    @server.tool(annotations=read_only)
    def search(query: str, k: int = 5, under: str | None = None) -> Results:
        """Find the passages of the documents that best fit a query. `under` keeps to files whose path starts so."""
        try:
            check_request(k, under)
            with live.current() as table:
                found = table.searcher.search(query, k, under, table.searcher.best_way[0]).passages
        except Error as error:
            raise ToolError(str(error)) from error
        return Results(results=list(map(_result, found)))

    @server.tool(annotations=read_only)
    def fetch(id: str) -> Result:
        """Get a passage by the ID that search gave."""
        with live.current() as table:
            passage = table.searcher.fetch(id)
        if not passage:
            raise ToolError("No passage has this ID. Its document may have changed: search again.")
        return _result(passage)

    return server
