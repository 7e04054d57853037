import time

from toolbay import Server

server = Server()


@server.tool
def block(text: str, seconds: float) -> str:
    time.sleep(seconds)
    return text


if __name__ == "__main__":
    server.run()
