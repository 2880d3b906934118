"""The image's health check: exits 0 if the gateway in this container answers."""

import os
import ssl
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

# The gateway's certificate names its public host, not this loopback address. Nothing secret is sent.
unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
unchecked.check_hostname = False
unchecked.verify_mode = ssl.CERT_NONE
build_opener(ProxyHandler({}), HTTPSHandler(context=unchecked)).open(os.environ["PLANTGATE_HEALTH_URL"], timeout=4)
