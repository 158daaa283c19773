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
