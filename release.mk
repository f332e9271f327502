# The archives. RELEASE_URL is where they will be published: the install scripts
# beside them then need no argument.
RELEASE_URL =
ARCHIVE_DIR = dist/archive
# The newest glibc that the Linux programs may need. The docs and install.sh name it.
GLIBC = 2.34

installers = for script in install.sh install.ps1; do \
	sed "s|source=''|source='$(RELEASE_URL)'|" deploy/$$script >"$(1)/$$script" || exit; done

.PHONY: release archive

release: ## Every platform's archive, into dist/release; needs goreleaser, CUDA_HOME, and gcc for amd64 and arm64
	@for tool in goreleaser x86_64-linux-gnu-gcc aarch64-linux-gnu-gcc; do \
		command -v $$tool >/dev/null || { echo "make release needs $$tool: install it, or run make archive"; exit 1; }; done
	$(CUDA_ENV) goreleaser release --snapshot --clean --timeout 2h
	@needed=$$(grep -aho 'GLIBC_[0-9.]*[0-9]' dist/release/*_linux_*/* | cut -d_ -f2 | sort -V | tail -n 1); \
		test -n "$$needed" && printf '%s\n' $$needed $(GLIBC) | sort -CV || \
		{ echo "the Linux programs need glibc $$needed, not $(GLIBC): build on an older system, such as Debian 12"; exit 1; }
	$(call installers,dist/release)

archive: NAME = weft_$(shell go env GOOS)_$(shell go env GOARCH)
archive: ## This machine's archive alone, without CUDA, into ARCHIVE_DIR; needs only Go
	go build -ldflags '-s -w' -o "$(ARCHIVE_DIR)/$(NAME)/" ./cmd/...
	cd "$(ARCHIVE_DIR)" && tar -czf $(NAME).tar.gz $(NAME) && rm -r $(NAME)
	cd "$(ARCHIVE_DIR)" && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) $(NAME).tar.gz >checksums.txt
	$(call installers,$(ARCHIVE_DIR))
