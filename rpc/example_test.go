package rpc_test

import (
	"fmt"
	"log"

	"github.com/weft/weft/rpc"
)

func ExampleKey() {
	key := rpc.NewKey()
	text, err := key.MarshalText() // what a key file holds
	if err != nil {
		log.Fatal(err)
	}
	var same rpc.Key
	if err := same.UnmarshalText(text); err != nil {
		log.Fatal(err)
	}
	fmt.Println(same == key, key)
	// Output: true weft1-(secret)
}
