version: 1
peer: [attic:7946, desk:7946]
quota: 4GiB
