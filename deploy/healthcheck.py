"""The image's health check: exits 0 if the gateway in this container answers."""

import os
import ssl
from http.client import BadStatusLine
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

# The gateway's certificate names its public host, not this loopback address. Nothing secret is sent.
unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
unchecked.check_hostname = False
unchecked.verify_mode = ssl.CERT_NONE
opener, url = build_opener(ProxyHandler({}), HTTPSHandler(context=unchecked)), os.environ["PLANTGATE_HEALTH_URL"]
try:
    opener.open(url, timeout=4)
except (ConnectionResetError, BadStatusLine):  # how a site with TLS answers plain HTTP
    opener.open(url.replace("http:", "https:", 1), timeout=4)
