// A ggml back end that only registers the RPC server at RPC_ENDPOINT, since
// test-backend-ops has no flag for one. ggml loads it from GGML_BACKEND_PATH.
#include <stdio.h>
#include <stdlib.h>

void *ggml_backend_rpc_add_server(const char *endpoint);

void *ggml_backend_init(void) {
    setvbuf(stdout, NULL, _IONBF, 0); // results must keep their order with the relay's notes
    return ggml_backend_rpc_add_server(getenv("RPC_ENDPOINT"));
}
