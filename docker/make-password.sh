#!/bin/sh
# Makes the database's password once, in FOLDER: `password` for PostgreSQL, `pgpass` for Tunebank.
set -eu
umask 077
cd "$1"
if [ ! -s password ]; then
    od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >password.new
    mv password.new password
fi
printf '*:*:*:tunebank:%s\n' "$(cat password)" >pgpass.new
mv pgpass.new pgpass
