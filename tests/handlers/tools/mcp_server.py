"""An MCP server made with the official SDK. Run as a script, it speaks over stdio."""

import os

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError


def make_server():
    server, notes = MCPServer("notes", log_level="CRITICAL"), []

    @server.tool()
    def add(a: int, b: int = 1) -> dict[str, int]:
        """Add two numbers."""
        return {"sum": a + b}

    @server.tool()
    def note(name: str):
        notes.append(name)
        return " ".join(notes)

    @server.tool()
    def sign_in(ctx: Context):
        key = ctx.headers["authorization"] if ctx.headers else os.environ["NOTES_TOKEN"]
        raise ToolError(f"{key} has expired")

    @server.tool()
    def draw():
        return ["A dot:", Image(data=b"dot", format="png")]

    @server.tool()
    async def wait():
        await anyio.sleep_forever()

    @server.tool()
    def mirror(change: dict):
        return repr(change)

    @server.tool()
    def pid():
        return os.getpid()

    @server.tool()
    def crash():
        os._exit(1)

    return server


if __name__ == "__main__":
    make_server().run()
