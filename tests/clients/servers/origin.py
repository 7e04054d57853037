"""Says which copy of the SDK it runs on."""

import toolbay

server = toolbay.Server()


@server.tool
def origin() -> str:
    return toolbay.__file__


server.run()
