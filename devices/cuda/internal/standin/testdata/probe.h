#pragma once
#include <stdint.h>

enum Act {
  count, write_at, read_at, read_vector, write_shared, read_fresh_shared, exchange, shuffle_some, copy,
  change_tile, wait_first, read_first, write_first,
};

struct Args {
  uint32_t* data;
  Act act;
  int index;
};
