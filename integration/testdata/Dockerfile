# The tests fill root/ from this machine, so that nothing is pulled.
FROM scratch
COPY root/ /
ENV PATH=/tools
ENTRYPOINT ["/tools/agent"]
