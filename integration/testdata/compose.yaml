# The hosts of one scenario. Each idles until the test runs a program in it.
x-host: &host
  image: ${IMAGE:?}
  pull_policy: never
  dns: 127.0.0.1 # a name that is not a host's fails at once
  cap_add: [NET_ADMIN]
  tmpfs: [/cache, "/small:size=256k"]
  volumes: ["${SHARED:?}:${SHARED:?}:ro"]

services:
  desk: { <<: *host, hostname: desk }
  w1: { <<: *host, hostname: w1 }
  w2: { <<: *host, hostname: w2 }
  w3: { <<: *host, hostname: w3 }
  w4: { <<: *host, hostname: w4 }
  w5: { <<: *host, hostname: w5 }
  w6: { <<: *host, hostname: w6 }
  w7: { <<: *host, hostname: w7 }
  w8: { <<: *host, hostname: w8 }

# An internal network would drop multicast, and so mDNS. Nothing leaves this one
# either: the test deletes each host's default route.
networks:
  default:
    driver_opts:
      com.docker.network.bridge.enable_ip_masquerade: "false"
