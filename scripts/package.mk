# Installing, and the Debian package.
.PHONY: install uninstall deb from-clone

SHARE := $(DESTDIR)$(PREFIX)/share
# Each pair is a file and where it goes below PREFIX.
DATA := cli/sonde.h:include/sonde.h \
	packaging/sonde.1:share/man/man1/sonde.1 \
	packaging/completion.bash:share/bash-completion/completions/sonde \
	packaging/completion.zsh:share/zsh/vendor-completions/_sonde \
	packaging/sonde@.service:lib/systemd/system/sonde@.service \
	$(foreach file,README.md CHANGELOG.md LICENSE $(wildcard docs/*.md),$(file):share/doc/sonde/$(file))

install: $(BUILD)/sonde
	install -D -s $< $(DESTDIR)$(PREFIX)/bin/sonde
	install -D -t $(SHARE)/sonde/examples examples/*
	for pair in $(DATA); do install -D -m 644 $${pair%%:*} $(DESTDIR)$(PREFIX)/$${pair##*:} || exit; done
	sed -i 's|@PREFIX@|$(PREFIX)|' $(DESTDIR)$(PREFIX)/lib/systemd/system/sonde@.service

uninstall:
	rm -rf $(DESTDIR)$(PREFIX)/bin/sonde $(SHARE)/sonde $(SHARE)/doc/sonde
	for pair in $(DATA); do rm -f $(DESTDIR)$(PREFIX)/$${pair##*:}; done

# dpkg-shlibdeps finds the libraries, but for those that are loaded on first use.
deb: $(BUILD)/sonde
	rm -rf $(BUILD)/deb $(BUILD)/sonde_*.deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/debian/sonde PREFIX=/usr
	install -m 644 LICENSE $(BUILD)/deb/debian/sonde/usr/share/doc/sonde/copyright
	mkdir $(BUILD)/deb/debian/sonde/DEBIAN && touch $(BUILD)/deb/debian/control
	libraries=$$(cd $(BUILD)/deb && dpkg-shlibdeps -O debian/sonde/usr/bin/sonde) && \
		sed "s/@VERSION@/$(VERSION)/; s/@ARCH@/$$(dpkg --print-architecture)/; s/@DEPENDS@/$${libraries#*=}/; \
			s/@ZYDIS@/$$(dpkg-query -S '*/$(ZYDIS)' | sed -n '1s/:.*//p')/; s/@LLVM@/$$($(LLVM_CONFIG) --version | cut -d. -f1)/" packaging/control >$(BUILD)/deb/debian/sonde/DEBIAN/control
	dpkg-deb --root-owner-group -Zgzip --build $(BUILD)/deb/debian/sonde $(BUILD) >/dev/null

# For a test: what a user gets from the last commit alone.
from-clone:
	rm -rf $(BUILD)/from-clone
	git clone --quiet file://$(CURDIR) $(BUILD)/from-clone
	$(MAKE) -C $(BUILD)/from-clone install BUILD=build CFLAGS=-O0 DESTDIR=$(abspath $(BUILD))/from-clone/installed
