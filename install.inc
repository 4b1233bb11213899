# What is installed beside the command and the shared library, and what a tarball holds.

include_HEADERS = include/weft.h

# libtool's own static library would leave inner names such as table_get to clash with a program's.
# This one is a single object, in which only the public names are global.
if BUILD_STATIC
lib_LIBRARIES = libweft.a
libweft_a_SOURCES =
libweft_a_LIBADD = libweft.o
endif
CLEANFILES += libweft.o

libweft.o: libcore.la
	$(AM_V_GEN)$(LD) -r --whole-archive .libs/libcore.a -o $@.part && \
		$(OBJCOPY) --wildcard --keep-global-symbol='weft_*' $@.part && mv $@.part $@

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = weft.pc
EXTRA_DIST += weft.pc.in
CLEANFILES += weft.pc

# Made anew each time, since `make install prefix=...` can change the folders.
weft.pc: always
	@needs=; for word in $(LDFLAGS) $(libcore_la_LIBADD) $(LIBS) $(OPENMP_CFLAGS) -pthread; do \
		case $$word in *.la) ;; *) needs="$$needs $$word" ;; esac; \
	done; \
	rm -f $@; \
	sed -e 's|[@]prefix@|$(prefix)|' -e 's|[@]version@|$(VERSION)|' -e "s|[@]needs@|$$needs|" \
		-e 's|[@]libdir@|$(libdir)|' -e 's|[@]includedir@|$(includedir)|' \
		-e '/^[a-z]*dir=/s|=$(prefix)/|=$${prefix}/|' $(srcdir)/weft.pc.in >$@
.PHONY: always

# The page comes from the command's own help, so the command has to run here.
if !CROSS_COMPILING
nodist_man_MANS = weft.1
endif
EXTRA_DIST += src/cli/completion.bash src/cli/manual.sh src/cli/weft.1.in
CLEANFILES += weft.1

weft.1: weft$(EXEEXT) src/cli/manual.sh src/cli/weft.1.in
	$(AM_V_GEN)$(SHELL) $(srcdir)/src/cli/manual.sh ./weft $(srcdir)/src/cli/weft.1.in >$@.part && \
		mv $@.part $@

completiondir = $(datadir)/bash-completion/completions

install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(completiondir)" "$(DESTDIR)$(docdir)"
	$(INSTALL_DATA) $(srcdir)/src/cli/completion.bash "$(DESTDIR)$(completiondir)/weft"
	$(INSTALL_DATA) $(srcdir)/docs/*.md "$(DESTDIR)$(docdir)"

uninstall-local:
	rm -f "$(DESTDIR)$(completiondir)/weft"
	for page in $(srcdir)/docs/*.md; do rm -f "$(DESTDIR)$(docdir)/$${page##*/}"; done

# A tarball holds every file that git tracks, and their list, from which it can make another.
dist-hook:
	if test -e $(srcdir)/.git; then git -C $(srcdir) ls-files; else cat $(srcdir)/MANIFEST; fi \
		>$(distdir)/MANIFEST
	tar -C $(srcdir) -cf - -T - <$(distdir)/MANIFEST | tar -C $(distdir) -xf - --skip-old-files
