#!/bin/sh
# Writes the videos in this folder with the ffmpeg program.
set -e
cd "$(dirname "$0")"
run() { ffmpeg -v error -y "$@"; }

# Frame N is grey of level 4 N. B-frames and open groups make the order of packets differ from that of frames.
count="color=size=16x16:rate=25:duration=2.4,format=gbrp,geq=r=4*N:g=4*N:b=4*N,format=yuv420p"
run -f lavfi -i "$count" -c:v libx264 -qp 4 -x264-params keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1 count.mp4
run -i count.mp4 -c copy count.mkv
run -f lavfi -i "$count" -c:v mpeg4 -q 1 -bf 2 -g 12 count.avi

# The left half is (200, 40, 90) and the right half black, in full-range BT.709, to be shown turned anticlockwise.
run -f lavfi -i "color=size=32x16:duration=0.04,format=gbrp,geq=r=200*lt(X\,16):g=40*lt(X\,16):b=90*lt(X\,16)" \
  -vf scale=out_range=pc:out_color_matrix=bt709,format=yuv420p -color_range pc -colorspace bt709 -c:v libx264 -qp 4 flat.mp4
run -i flat.mp4 -c copy -metadata:s:v rotate=90 turned.mp4
rm flat.mp4

# The same six frames in many forms: frame N is (40 N + 20, 100, 200 - 30 N), or grey of the first of those.
mkdir -p forms
form() {
  name=$1 size=$2 rest=$3
  shift 3
  run -f lavfi -i "color=size=32x32:rate=10:duration=0.6,format=gbrp,crop=$size,geq=r=40*N+20:$rest" "$@" "forms/$name"
}
colour() {
  name=$1
  shift
  form "$name" 24:16 "g=100:b=200-30*N" "$@"
}
h264="-c:v libx264 -qp 4 -bsf:v filter_units=remove_types=6" # without x264's long signature
# shellcheck disable=SC2086
{
  colour UPPER.MP4 $h264 -pix_fmt yuv420p -movflags faststart
  colour ten-bit.mkv $h264 -pix_fmt yuv420p10le
  colour variable-rate.mp4 $h264 -vf "setpts=N*N/10/TB" -fps_mode vfr -pix_fmt yuv420p
  colour sound-first.mov -f lavfi -i sine=duration=0.6:sample_rate=8000 -map 1 -map 0 -b:a 8k $h264 -pix_fmt yuv420p
}
colour vp9.webm -c:v libvpx-vp9 -lossless 1 -pix_fmt yuv420p
colour full-range.avi -c:v mjpeg -q 1 -pix_fmt yuvj420p
colour palette.gif -vf "split[a][b];[a]palettegen[p];[b][p]paletteuse"
colour piped.mkv -c:v ffv1 -pix_fmt yuv444p -live 1
form odd-width.webm 17:14 "g=100:b=200-30*N,format=yuv444p" -c:v libvpx-vp9 -lossless 1 -pix_fmt yuv420p
form odd-both.mkv 17:13 "g=100:b=200-30*N,format=yuv444p" -c:v ffv1 -pix_fmt yuv420p
form grey.avi 24:16 "g=40*N+20:b=40*N+20" -c:v ffv1 -pix_fmt gray
form grey-16-bit.mkv 24:16 "g=40*N+20:b=40*N+20" -c:v ffv1 -pix_fmt gray16le

# Files that a player does not show as they are stored.
mkdir -p shown
corner="color=size=32x16:rate=10:duration=0.3,format=gbrp,geq=r=255*lt(X\,16)*lt(Y\,8):g=0:b=0" # red, at the top left
# shellcheck disable=SC2086
{
  run -f lavfi -i "$corner" -frames 1 -q 2 -bitexact shown/corner.jpg
  run -f lavfi -i color=size=640x400 -frames 1 -bitexact shown/large.jpg
  run -f lavfi -i "$corner" -frames 1 -lossless 1 shown/corner.webp
  run -f lavfi -i "$corner" -vf setsar=2 $h264 -pix_fmt yuv420p shown/wide-pixels.mp4
  run -f lavfi -i "$corner" -c:v ffv1 -aspect 1:1 shown/narrow-pixels.mkv
  run -f lavfi -i "$corner" -vf setsar=200/199:max=200 $h264 -pix_fmt yuv420p shown/almost-square.mp4
  run -f lavfi -i "$corner" $h264 -pix_fmt yuv420p plain.h264
  printf '\0\0\0\1\6\57\3\10\0\11\200' | cat - plain.h264 >shown/turned-in-stream.h264 # SEI 47: 90 degrees
  rm plain.h264
}

# (220, 30, 30) on the left and (128, 128, 128) on the right, with white at 203 nits.
hdr() {
  run -f lavfi -i "color=size=32x16:rate=10:duration=0.2,format=gbrp,geq=r=128+92*lt(X\,16):g=128-98*lt(X\,16):b=128-98*lt(X\,16)" \
    -vf "zscale=tin=709:pin=709:t=$2:p=2020:m=2020_ncl:r=tv:npl=203,format=yuv444p10le,crop=$3" -pix_fmt yuv420p10le \
    -color_trc "$2" -color_primaries bt2020 -colorspace bt2020nc -c:v libvpx-vp9 -lossless 1 "shown/$1"
}
hdr hlg.mp4 arib-std-b67 32:16
hdr pq.webm smpte2084 32:16
hdr odd-pq.webm smpte2084 31:15

# Two passes give VP8 reference frames that are never shown. Frame N of 60 has a bar from column N.
bar="color=size=96x16:rate=25:duration=2.4,format=gray,geq=lum=60+160*between(X\,N\,N+8),format=yuv420p"
for pass in 1 2; do
  run -f lavfi -i "$bar" -c:v libvpx -b:v 40k -g 30 -auto-alt-ref 1 -lag-in-frames 16 -pass $pass shown/hidden-frames.webm
done
rm ffmpeg2pass-0.log

# The six frames of the forms, in other containers.
six() {
  name=$1
  shift
  run -f lavfi -i "color=size=16x16:rate=25:duration=0.24,format=gbrp,geq=r=40*N+20:g=100:b=200-30*N" "$@" "shown/$name"
}
# shellcheck disable=SC2086
{
  six six.MTS $h264 -pix_fmt yuv420p
  six six.3gp $h264 -pix_fmt yuv420p
}
six six.nut -c:v ffv1
six six.mjpeg -q 1
six six.png -f apng
six six.webp -c:v libwebp_anim -lossless 1 -pix_fmt bgra

python3 fields.py >fields.h264
run -i fields.h264 -c copy -bsf:v setts=ts=N*24000 shown/fields.MTS
rm fields.h264
