// Debian's libtiff links to JBIG-KIT, which is under the GPL. The archive and the wheel carry this library in its
// place: with it, libtiff reports an error for a JBIG-compressed (fax) image. rayknit never writes one.

extern "C" {

int jbg_dec_in() { return -1; }
const char* jbg_strerror() { return "this build has no JBIG decoder; save the image with another compression"; }

void jbg_dec_init() {}
void jbg_dec_free() {}
void jbg_newlen() {}
void jbg_dec_getimage() {}
void jbg_dec_getsize() {}
void jbg_enc_init() {}
void jbg_enc_out() {}
void jbg_enc_free() {}
}
