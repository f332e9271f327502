module github.com/weft/weft

go 1.26.0
